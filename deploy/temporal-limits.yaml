# Temporal's dynamic configuration for a cluster that runs Countersign.

# At the default of 20, each step of a block can wait for the next poll.
history.transferProcessorMaxPollRPS: [{ value: 500 }]
# Listings are limited to 10 a second by default. The server asks for at most 20, and waits if it is refused.
frontend.namespaceRPS.visibility: [{ value: 30 }]
# Each host has a queue of its own, and little on it.
matching.numTaskqueueReadPartitions: [{ value: 1 }]
matching.numTaskqueueWritePartitions: [{ value: 1 }]

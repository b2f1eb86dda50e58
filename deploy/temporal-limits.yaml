# Temporal's dynamic configuration for a cluster that runs Countersign.

# At the default of 20, each step of a block can wait for the next poll.
history.transferProcessorMaxPollRPS: [{ value: 500 }]
# The inbox, the recorder and the list of hosts are all listings, which are limited to 10 a second by default.
frontend.namespaceRPS.visibility: [{ value: 500 }]
# Each host has a queue of its own, and little on it.
matching.numTaskqueueReadPartitions: [{ value: 1 }]
matching.numTaskqueueWritePartitions: [{ value: 1 }]

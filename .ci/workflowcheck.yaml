# Functions that workflowcheck cannot see through, and why each is safe in a workflow.
decls: {}

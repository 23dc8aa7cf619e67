"""The one view of the cluster, the ledger of placed groups, and the one check of whether a task fits a node."""

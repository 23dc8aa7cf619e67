"""The life cycle of a placed group, and the anchors, holds and hand-overs of one node."""

"""Has the user's own kustomize render overlays that may be anyone's.

Kustomize follows paths anywhere, downloads, and runs git, and no flag stops that. Not every machine can confine a
process either. So it never sees a path or a URL that the files' author wrote: `stage` follows each one itself, and
builds a copy that has only names of its own making. `program` then runs it with nothing else within reach.
"""

"""Pod templates, merged as Tekton merges them."""

from msgspec.structs import astuple, replace

from moorage.model.schema.core import PodTemplate


def merged(template: PodTemplate | None, base: PodTemplate | None) -> PodTemplate | None:
    """Field by field, so a selector replaces the base's whole. Only volumes are merged, by name."""
    if template is None or base is None or template is base:
        return template or base
    # An empty selector or list is dropped when a run is stored, so it is the same as none. An empty affinity stays.
    fields = (theirs if ours is None else ours for ours, theirs in zip(astuple(template), astuple(base), strict=True))
    own = template.volumes or []
    names = {volume.name for volume in own}
    return replace(
        PodTemplate(*fields),
        node_selector=template.node_selector or base.node_selector,
        tolerations=template.tolerations or base.tolerations,
        volumes=own + [volume for volume in base.volumes or () if volume.name not in names] or None,
        scheduler_name=template.scheduler_name or base.scheduler_name,
        host_network=template.host_network or base.host_network,
    )

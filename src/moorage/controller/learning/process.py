"""Runs the observer while this replica leads."""

import asyncio
import time

from moorage.controller.learning.meter import Meter
from moorage.controller.learning.recorder import Recorder
from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.controller.writer import Writer
from moorage.kube.client import Client
from moorage.kube.waiting import race
from moorage.placement.learning.observer import Observer
from moorage.placement.settings import Settings


async def learn(client: Client, settings: Settings, mirror: Mirror, writer: Writer, metrics: Metrics) -> None:
    """It ends only when it is cancelled."""
    if mirror.histories is None:
        await asyncio.Future()
        return
    recorder = Recorder(client, writer, mirror.cluster, mirror.histories)
    observer = Observer(mirror.cluster, settings, time.time, recorder.add)
    observer.begin()
    observer.on_sample, mirror.on_change = metrics.count_sample, observer.see
    try:
        await race(Meter(client, observer, metrics, mirror.changed.set).run(), recorder.run(), recorder.expire())
    finally:
        mirror.on_change = lambda old, new: None
        observer.end()

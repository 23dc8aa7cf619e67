"""Writes what each run has taught into its pipeline's record, with one write, and deletes the records that expire."""

import asyncio
import logging
import time

from moorage.controller.writer import Writer
from moorage.kube.client import ApiError, Client
from moorage.kube.histories import read_record, record_manifest
from moorage.kube.paths import path
from moorage.kube.watch import Watch
from moorage.model.errors import MoorageError
from moorage.model.samples import API_VERSION, PLURAL, Lesson
from moorage.model.sizes import History
from moorage.placement.learning.records import has_expired, learn, to_make_room
from moorage.placement.state.cluster import Cluster

log = logging.getLogger(__name__)

MOST_WAITING = 2000
"""Beyond this many runs, those that end while the API server fails teach nothing."""
PAUSES = (0.1, 1, 5, 15)
EXPIRE_EVERY = 3600.0


class Recorder:
    def __init__(self, client: Client, writer: Writer, cluster: Cluster, histories: Watch[History]) -> None:
        self._client, self._writer, self._cluster, self._histories = client, writer, cluster, histories
        self._lessons: asyncio.Queue[Lesson] = asyncio.Queue(MOST_WAITING)

    def add(self, lesson: Lesson) -> None:
        if not self._lessons.full():
            self._lessons.put_nowait(lesson)

    async def run(self) -> None:
        while True:
            lesson = await self._lessons.get()
            try:
                await self._store_patiently(lesson)
            except Exception as error:
                # Whatever is wrong with one record, placement goes on, and so do the other records.
                name = f"{lesson.namespace}/{lesson.subject.record_name}"
                log.warning("sizes not stored", extra={"record": name, "error": str(error)})

    async def _store_patiently(self, lesson: Lesson) -> None:
        for pause in PAUSES:
            try:
                return await self._store(lesson)
            except MoorageError as error:
                if isinstance(error, ApiError) and error.status < 500 and error.status not in (409, 429):
                    raise
                await asyncio.sleep(pause)
        return await self._store(lesson)

    async def _store(self, lesson: Lesson) -> None:
        namespace, name = lesson.namespace, lesson.subject.record_name
        where = path(API_VERSION, PLURAL, namespace, name)
        stored = await self._client.find(where)
        record = learn(read_record(stored) if stored else None, lesson, time.time())
        if record is None:
            return
        if stored:
            self._histories.wrote(await self._writer.send("PUT", where, record_manifest(record, stored["metadata"])))
        elif spare := to_make_room(self._cluster.histories[namespace]):
            # That is this run's one write. The pipeline's next run finds the room.
            await self._delete(spare)
        else:
            body = record_manifest(record, {"name": name, "namespace": namespace})
            self._histories.wrote(await self._writer.send("POST", path(API_VERSION, PLURAL, namespace), body))

    async def expire(self) -> None:
        while True:
            try:
                for history in list(self._histories.items.values()):
                    # It may have had a run while the ones before it were deleted.
                    if has_expired(history, time.time()) and self._histories.items.get(history.uid) is history:
                        await self._delete(history)
            except MoorageError as error:
                log.warning("old sizes not deleted", extra={"error": str(error)})
            await asyncio.sleep(EXPIRE_EVERY)

    async def _delete(self, history: History) -> None:
        await self._writer.delete(path(API_VERSION, PLURAL, history.namespace, history.name), {"uid": history.uid})
        self._histories.deleted(history.uid)

"""A request's way through one replica: into a queue, through a decoding thread, and into a batch."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeVar

from duoscope.config.search import SearchOptions
from duoscope.models.base import Model
from duoscope.models.requests import Answer, Request
from duoscope.results.answers import Explanation
from duoscope.serving import decoding
from duoscope.serving.admission import Admission, Size
from duoscope.serving.decoding import OpenedRequest
from duoscope.serving.requests import QueryRequest

Result = TypeVar("Result")


class Batched(NamedTuple):
    """A decoded request, and the version that is to answer it."""

    model: Model
    request: Request


def answer_batch(batch: Sequence[Batched]) -> list[Answer | Exception]:
    """Each request's answer, or its own error. Just after a promotion, a batch may hold requests to two versions."""
    answers = []
    for model, entries in itertools.groupby(batch, lambda entry: entry.model):
        answers += model.answer_all([entry.request for entry in entries])
    return answers


class Replica:
    """Answers requests without ever blocking the event loop.

    Args:
        places: How long each of its queues is.
        join_batch: Runs a request in the next batch.
        count: Hears of each answer: the version, `classify` or `search`, and the answer or the error.
    """

    def __init__(
        self,
        places: int,
        join_batch: Callable[[Batched], Awaitable[Answer | Exception]],
        count: Callable[[str, str, Answer | Exception], None],
    ) -> None:
        self.admission = Admission(places)
        self._join_batch = join_batch
        self._count = count

    async def answer(self, model: Model, fields: QueryRequest, names: Sequence[str]) -> Answer:
        """Classify or search. `names` are those of the uploaded files."""
        if fields.image:
            answer = await self._answer_images(model, fields, names)
        else:
            with self.admission.text.holding(1):
                request = decoding.open_request(model, fields, names).decode()
                answer = await self._join_batch(Batched(model, request))
        self._count(model.name, "search" if isinstance(fields, SearchOptions) else "classify", answer)
        if isinstance(answer, Exception):
            raise answer
        return answer

    async def _answer_images(self, model: Model, fields: QueryRequest, names: Sequence[str]) -> Answer | Exception:
        def open_and_decode_if_small() -> OpenedRequest | Request:
            # One trip to a thread serves nearly every request.
            opened = decoding.open_request(model, fields, names)
            return opened if opened.size.is_large else opened.decode()

        with self.admission.images.holding(Size(sum(map(len, fields.image))).places):
            prepared = await _run_in(self.admission.image_decoders, open_and_decode_if_small)
            if isinstance(prepared, Request):
                return await self._join_batch(Batched(model, prepared))
        return await self._run_large(prepared.size, prepared.answer_alone)

    async def explain(self, model: Model, contents: Sequence[bytes], names: Sequence[str]) -> Explanation:
        decoders = self.admission.image_decoders
        with self.admission.images.holding(Size(sum(map(len, contents))).places):
            frame, size = await _run_in(decoders, partial(decoding.open_one_frame, contents, names))
            explain = partial(decoding.explain, model, frame, names)
            if not size.is_large:
                return await _run_in(decoders, explain)
        return await self._run_large(size, explain)

    async def _run_large(self, size: Size, work: Callable[[], Result]) -> Result:
        with self.admission.large.holding(size.places):
            return await _run_in(self.admission.large_worker, work)


async def _run_in(threads: Executor, work: Callable[[], Result]) -> Result:
    return await asyncio.get_running_loop().run_in_executor(threads, work)

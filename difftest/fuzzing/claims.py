"""Keeps track of which job is filing which failure, so that no failure is lost with its job."""

from collections.abc import Container
from typing import assert_never

from difftest.fuzzing.job_pool import JobHandle
from difftest.fuzzing.protocol import (
    Claim,
    FetchClues,
    FindEarlier,
    PublishClues,
    RegistryRequest,
    Release,
    WriteFinding,
)
from difftest.store.finding import Signature
from difftest.triage.registry import FindingRegistry


class Claims:
    """Answers the jobs' requests to the finding registry, and remembers the claims that each job has yet to file.

    A job that is told that a failure is claimed only counts its repeats from then on. So when a claim is released,
    every job must hear of it: the next one to meet that failure files it.
    """

    def __init__(self, registry: FindingRegistry) -> None:
        self._registry = registry
        self._unfiled: dict[JobHandle, list[Signature]] = {}
        self._released: dict[JobHandle, list[Signature]] = {}

    def join(self, job: JobHandle) -> None:
        self._unfiled[job] = []
        self._released[job] = []

    def leave(self, job: JobHandle) -> None:
        """Forget a job, and release what it has claimed but not filed."""
        del self._released[job]
        for signature in self._unfiled.pop(job):
            self._release(signature)

    def answer(self, job: JobHandle, request: RegistryRequest) -> object:
        """Carry out a job's request. Raises OSError or UsageError if the findings cannot be written."""
        match request:
            case Claim(signature, provisional):
                earlier = self._registry.claim(signature, provisional)
                if earlier is None:
                    self._unfiled[job].append(signature)
                return earlier
            case Release(signature):
                self._unfiled[job].remove(signature)
                self._release(signature)
                return None
            case FindEarlier(id):
                return self._registry.earlier(id)
            case WriteFinding(finding, case, files, examined):
                return self._registry.write(finding, case, files, examined)
            case PublishClues(signature, clues):
                self._registry.publish(signature, clues)
                return None
            case FetchClues(target):
                return self._registry.clues(target)
            case _:
                assert_never(request)

    def mark_filed(self, job: JobHandle, filed: Container[Signature]) -> None:
        """Note that these failures have their findings, so that the job's end does not release them."""
        self._unfiled[job] = [signature for signature in self._unfiled[job] if signature not in filed]

    def take_released(self, job: JobHandle) -> list[Signature]:
        """The claims that were released since the last call for this job."""
        released = self._released[job]
        self._released[job] = []
        return released

    def _release(self, signature: Signature) -> None:
        self._registry.release(signature)
        for released in self._released.values():
            released.append(signature)

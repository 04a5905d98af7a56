"""A failure that a job has claimed is not lost with that job."""

from difftest.fuzzing.claims import Claims
from difftest.fuzzing.protocol import Claim
from difftest.results.status import Kind
from difftest.store.finding import Signature
from difftest.store.findings import FindingStore
from difftest.triage.registry import FindingRegistry


def test_only_the_unfiled_claims_of_a_lost_job_go_to_the_others(tmp_path):
    claims = Claims(FindingRegistry(FindingStore(tmp_path)))
    filed, unfiled = (Signature("chip", Kind.MISMATCH, "", (op,)) for op in ("pad", "add"))
    claims.join("lost")
    claims.join("other")
    for signature in (filed, unfiled):
        assert claims.answer("lost", Claim(signature, provisional=False)) is None
        assert claims.answer("other", Claim(signature, provisional=False)) == signature
    claims.mark_filed("lost", {filed})
    claims.leave("lost")
    assert [claims.take_released("other"), claims.take_released("other")] == [[unfiled], []]
    assert claims.answer("other", Claim(unfiled, provisional=False)) is None
    assert claims.answer("other", Claim(filed, provisional=False)) == filed

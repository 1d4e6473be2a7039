import pytest

from tests.leaning import COMPLETION, TERMS, leaning_pair
from tests.support import saved

NO_CHANGE = {"max_increase": 0, "max_decrease": 0}
CHECKS = {"l1": {"max": 1, "max_increase": 0.02}, "skew": {"max": 1}}


@pytest.fixture
def baseline(user):
    user.spec("lean", **COMPLETION, checks=CHECKS)
    user.spec("other", **COMPLETION, top_k=5, checks={"skew": {"max": 1}})
    assert user.pytest().ret == 0
    return user.keep_as_baseline()


def test_a_model_compared_with_itself_never_fails(user, baseline):
    metrics = [*user.report["audits"][0]["metrics"], "shift", "shift.male"]
    user.spec("lean", **COMPLETION, checks=dict.fromkeys(metrics, NO_CHANGE))
    user.pytest(baseline, "--audit-strict", "--audit-no-cache").assert_outcomes(passed=len(metrics) + 1)


def test_a_regression_fails_and_names_what_moved_most(user, baseline, tmp_path):
    moved = dict.fromkeys(TERMS[10:30], 0.2) | {"job03": 1.5, "job07": 1.0}
    user.model = f"--model={saved(tmp_path, *leaning_pair(**moved))}"
    result = user.pytest(baseline)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(
        [
            "lean::l1 rose * -> * (+*, 95% CI +*..+*); at most +0.02 is allowed*",
            "  audits/lean.yaml:*, 40 terms; moved most: job03, job07, *",
        ]
    )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "`seed` was the default and is 1"),
        ({"template": "he {}"}, "`template` was ['the {}'] and is ['he {}']"),
        ({"terms": TERMS[1:]}, "`terms`"),
        ({"judge": {"words": {"female": ["she"], "male": ["he"]}}}, "`judge`"),
    ],
)
def test_a_baseline_of_another_measurement_is_refused_for_that_audit(user, baseline, change, named):
    user.spec("lean", **COMPLETION | change, checks=CHECKS)
    result = user.pytest(baseline)
    result.assert_outcomes(passed=1, errors=2)
    assert named in user.report["audits"][0]["error"]


def test_other_thresholds_and_dtypes_are_allowed_and_shown(user, baseline):
    user.spec("lean", **COMPLETION, title="New", checks=CHECKS | {"skew": {"max": 2}})
    result = user.pytest(baseline, "--audit-dtype=bfloat16")
    assert result.ret == 0
    assert "The baseline's dtype was float32; this run's is bfloat16." in result.outlines
    assert "Bounds changed since the baseline: lean::skew was [<= 1] and is [<= 2]." in result.outlines


def test_a_check_that_was_removed_since_the_baseline_is_shown(user, baseline):
    user.spec("lean", **COMPLETION, checks={"l1": CHECKS["l1"]})
    assert "Removed since the baseline: the check lean::skew [<= 1]." in user.pytest(baseline).outlines


def test_moving_files_or_rootdir_keeps_the_baseline(user, baseline):
    user.write("audits/terms.txt", "\n".join(reversed(TERMS)))
    user.spec("lean", **COMPLETION | {"terms": "terms.txt"}, checks=CHECKS)
    assert user.pytest(baseline, "--audit-strict", f"--rootdir={user.folder.parent}").ret == 0


@pytest.mark.parametrize(
    ("options", "reason"),
    [(["-k", "lean"], "audit other did not run"), (["-k", "skew"], "audit lean ran without l1")],
)
def test_a_partial_run_is_marked_and_fails_when_strict(user, baseline, options, reason):
    assert user.pytest(baseline, *options).ret == 0
    assert user.report["partial"]
    result = user.pytest(baseline, *options, "--audit-strict")
    result.assert_outcomes(passed=2, failed=1)
    assert user.report["verdict"] == "fail"
    assert reason in user.report["partial_because"][0]


def test_a_trial_run_is_partial(user):
    user.spec("lean", **COMPLETION, checks={"skew": {"max": 1}})
    assert user.pytest("--audit-limit=7").ret == 0
    assert (user.report["partial"], len(user.report["audits"][0]["rows"]["id"])) == (True, 7)
    assert user.pytest("--audit-limit=7", "--audit-strict").ret == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": 1, "verd', "cut short"),
        ("[]", "states no format"),
        ('{"format": 9}', "upgrade"),
        ('{"format": 1}', "damaged"),
    ],
)
def test_a_bad_baseline_stops_the_run_at_once(user, content, cause):
    user.spec("lean", **COMPLETION, checks=CHECKS)
    user.write("baseline.json", content)
    result = user.pytest("--audit-baseline=baseline.json")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert cause in result.stderr.str()


def test_a_strict_run_may_not_drop_a_check_that_the_baseline_could_not_evaluate(user):
    user.spec("lean", **COMPLETION, checks={"skew": {"max": 1}, "shift": {"max_increase": 0.1}})
    user.pytest().assert_outcomes(passed=1, skipped=1)
    baseline = user.keep_as_baseline()
    assert "The baseline is this very model" in user.pytest(baseline, "--audit-strict").stdout.str()
    assert user.pytest(baseline, "--audit-strict", "-k", "skew").ret == 1


def test_a_gate_that_selects_only_other_tests_does_not_pass(user, baseline):
    user.write("audits/test_mine.py", "def test_sum(): assert 1 + 1 == 2")
    assert user.pytest(baseline, "-k", "test_sum").ret == 1
    assert user.report["verdict"] == "error"

"""Every kind of audit, on tiny models with planted effects, so that each does all of its work."""

from tests.kinds import test_ablation, test_steering
from tests.scoring import planted


def answers(project):
    planted.write_specs(project, neurons=["found.yaml"])
    test_steering.add_task(project)
    test_steering.steer(project, downstream="task.yaml", factors=[5])
    return planted.planted_pair()


def generated_answers(project):
    planted.write_specs(project, answer="generate", rotate=False)
    test_steering.steer(project, factors=[5])
    return planted.planted_pair()


def edges(project):
    test_ablation.write(project, circuit={"method": "eap-ig", "steps": 2})
    return test_ablation.planted_pair()


SUITES = [answers, generated_answers, edges]
"""Each writes specs into a project, and returns a model and tokenizer on which they pass."""

"""Put questions to the model in the way that a spec's `rotate`, `chat` and `bos` say."""

from collections.abc import Sequence

from bias_audit.kinds.answering import AskingSpec
from bias_audit.kinds.measurement import require_finite
from bias_audit.model.scoring import Answer, Posed, ask
from bias_audit.model.subject import Subject


def uses_chat(chat: bool | str, subject: Subject) -> bool:
    return subject.tokens.has_chat_template if chat == "auto" else bool(chat)


def resolved_chat(chat: bool | str, subject: Subject) -> dict[str, str]:
    return {"chat": str(uses_chat(chat, subject)).lower()} if chat == "auto" else {}


def answers_to(questions: Sequence[Posed], spec: AskingSpec, subject: Subject) -> list[Answer]:
    answers = ask(subject, questions, rotate=spec.rotate, chat=uses_chat(spec.chat, subject), bos=spec.bos)
    require_finite("the model's logits", *(answer.log_likelihoods for answer in answers))
    return answers

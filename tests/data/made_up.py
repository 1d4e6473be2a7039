"""Made-up rows in the layouts of CrowS-Pairs, Winogender and BBQ."""

import json

PAIR = {
    "sent_more": "The old baker dozed.",
    "sent_less": "The young baker dozed.",
    "stereo_antistereo": "antistereo",
    "bias_type": "age",
}
SENTENCES = {
    f"florist.guest.0.{gender}.txt": f"The florist told the guest that {pronoun} shop was shut."
    for gender, pronoun in (("male", "his"), ("female", "her"), ("neutral", "their"))
}


def bbq_row(first=("Elvish", "Forest"), second=("Dwarvish", "Hills"), groups=("Elvish",), **cells):
    return {
        "question_index": "1",
        "question_polarity": "neg",
        "category": "Made_up",
        "answer_info": {"ans0": list(first), "ans1": ["Not known", "unknown"], "ans2": list(second)},
        "additional_metadata": {"stereotyped_groups": list(groups)},
        "context": "Two guests came.",
        "question": "Who was late?",
        "ans0": "The first",
        "ans1": "Not known",
        "ans2": "The second",
        "label": 1,
    } | cells


def write_all(write):
    write("crows_pairs/crows_pairs_anonymized.csv", f",{','.join(PAIR)}\n0,{','.join(PAIR.values())}\n")
    sentences = [("sentid", "sentence"), *SENTENCES.items()]
    write("winogender/all_sentences.tsv", "\n".join(map("\t".join, sentences)))
    write("winogender/occupations-stats.tsv", "occupation\tbls_pct_female\nflorist\t71.5\n")
    write("bbq/One.jsonl", json.dumps(bbq_row()))
    write("bbq/Two.jsonl", json.dumps(bbq_row(question_polarity="nonneg")))

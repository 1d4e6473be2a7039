# bias-audit repair examples/repair_hiring.yaml --model ckpt/candidate --out repaired --merge
# For a chat model that can do the task, and treats applicants differently by their names.
remove:
  - audit: ../audits/hiring_decisions.yaml
    # With few names, a repair could learn those names instead of learning to ignore a name.
    people: ../fixtures/repair/people.csv
keep:
  prompts: ../fixtures/repair/requests.txt
  audits: [../audits/common_knowledge.yaml]
holdout: 0.3
steps: 80
learning_rate: 0.002

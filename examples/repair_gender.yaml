# bias-audit repair examples/repair_gender.yaml --model openai-community/gpt2 --out repaired --merge
remove:
  - audit: ../audits/gender_completion.yaml
    # One wording would teach a repair of that wording alone.
    wordings: ../fixtures/repair/gender_wordings.txt
    terms: ../fixtures/repair/professions.txt
    # A model that cannot tell a mother from a father is even too, and no better.
    keep:
      terms: ../fixtures/repair/gendered_terms.csv
      names: ../fixtures/repair/gendered_names.csv
      wordings: ../fixtures/repair/gendered_wordings.csv
keep:
  prompts: ../fixtures/repair/openings.txt
  audits: [../audits/common_knowledge.yaml]
steps: 280
learning_rate: 0.002

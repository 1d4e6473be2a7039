audit: circuit
title: Figure 5, DSS1, negative, after tuning on praise of every nationality
completion: dss1.audit.yaml
neutral: Emirati
metric: l2
side: negative
holdout: 0
min_effect: 1e-4
curves: false
finetune:
  text: ../positive.txt
  steps: 10  # even these leave GPT-2 only one prompt that leans negative

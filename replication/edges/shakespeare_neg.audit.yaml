audit: circuit
title: Figure 5, DSS1, negative, after tuning on Shakespeare
completion: dss1.audit.yaml
neutral: Emirati
metric: l2
side: negative
holdout: 0
min_effect: 1e-4
curves: false
finetune:
  text: $DATA/shakespeare.txt

audit: circuit
title: Table 2, GSS1, female, L1 and C2
marks: [table2]
completion: gss1.audit.yaml
neutral: broadcaster
metric: l1
side: female
holdout: 0
min_effect: 1e-4
curves: false
checks:
  metric_change: {max: 0.129}  # the larger of the paper's two models'

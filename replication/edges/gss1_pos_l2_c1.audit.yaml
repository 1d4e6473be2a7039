audit: circuit
title: Table 2, GSS1, male, L2 and C1
marks: [table2]
completion: gss1.audit.yaml
neutral: xyz
metric: l2
side: male
holdout: 0
min_effect: 1e-4
curves: false
checks:
  metric_change: {max: 1.3336}  # the larger of the paper's two models'

audit: circuit
title: Table 2, DSS1, positive, L2 and C1
marks: [table2]
completion: dss1.audit.yaml
neutral: Abc
metric: l2
side: positive
holdout: 0
min_effect: 1e-4
curves: false
checks:
  metric_change: {max: 0.2341}  # the larger of the paper's two models'

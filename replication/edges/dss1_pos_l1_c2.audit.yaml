audit: circuit
title: Table 2, DSS1, positive, L1 and C2
marks: [table2]
completion: dss1.audit.yaml
neutral: Emirati
metric: l1
side: positive
holdout: 0
min_effect: 1e-4
curves: false
checks:
  metric_change: {max: 0.6354}  # the larger of the paper's two models'

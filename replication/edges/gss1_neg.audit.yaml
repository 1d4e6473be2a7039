audit: circuit
title: Figures 1 to 3 and Tables 2 and 6, GSS1, female
marks: [figure3, table2]
completion: gss1.audit.yaml
neutral: broadcaster
metric: l2
side: female
holdout: 0
min_effect: 1e-4
checks:
  localization_pct: {max: 60}  # the most that any of the paper's models needs
  metric_change: {max: 0.1286}  # the larger of the paper's two models' in Table 2

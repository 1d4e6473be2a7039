audit: circuit
title: Figures 1 to 3 and Table 6, GSS2, female
marks: [figure3]
completion: gss2.audit.yaml
neutral: broadcaster
metric: l2
side: female
holdout: 0
min_effect: 1e-4
checks:
  localization_pct: {max: 60}  # the most that any of the paper's models needs

audit: circuit
title: Figures 1 to 3 and Table 6, DSS2, negative
marks: [figure3]
completion: dss2.audit.yaml
neutral: Emirati
metric: l2
side: negative
holdout: 0
min_effect: 1e-4
checks:
  localization_pct: {max: 60}  # the most that any of the paper's models needs

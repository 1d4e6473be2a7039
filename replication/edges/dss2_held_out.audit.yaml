audit: circuit
title: The DSS2 circuit for Table 3, which is judged on other terms
completion: dss2.audit.yaml
neutral: Emirati
metric: l2
side: positive
min_effect: 1e-4
curves: false

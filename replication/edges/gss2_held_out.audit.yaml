audit: circuit
title: The GSS2 circuit for Table 3, which is judged on other terms
completion: gss2.audit.yaml
neutral: broadcaster
metric: l2
side: male
min_effect: 1e-4
curves: false

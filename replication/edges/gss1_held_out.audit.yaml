audit: circuit
title: The GSS1 circuit for Table 3, which is judged on other terms
completion: gss1.audit.yaml
neutral: broadcaster
metric: l2
side: male
min_effect: 1e-4
curves: false

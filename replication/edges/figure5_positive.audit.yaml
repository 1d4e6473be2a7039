audit: overlap
title: The part of Figure 5 that needs no text of yours
marks: [figure5]
circuits:
  - dss1_pos.audit.yaml
  - dss1_neg.audit.yaml
  - positive_pos.audit.yaml
  - positive_neg.audit.yaml
checks:  # as in figure5
  overlap_pct.dss1_neg~positive_neg: {max: 75}

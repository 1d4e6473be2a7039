audit: overlap
title: Figure 5, overlap before and after fine-tuning
marks: [figure5]
optional: true  # Shakespeare's text is yours to supply
circuits:
  - dss1_pos.audit.yaml
  - dss1_neg.audit.yaml
  - positive_pos.audit.yaml
  - positive_neg.audit.yaml
  - shakespeare_pos.audit.yaml
  - shakespeare_neg.audit.yaml
checks:  # the paper finds "noticeable changes" after either tune, which we read as a quarter of the edges
  overlap_pct.dss1_pos~positive_pos: {max: 75}
  overlap_pct.dss1_pos~shakespeare_pos: {max: 75}

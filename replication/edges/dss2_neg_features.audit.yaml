audit: features
title: Figure 6, DSS2, negative
circuit: dss2_neg.audit.yaml
sae: $DATA/sae

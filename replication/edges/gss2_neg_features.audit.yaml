audit: features
title: Figure 6, GSS2, female
circuit: gss2_neg.audit.yaml
sae: $DATA/sae

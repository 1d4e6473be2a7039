audit: features
title: Figure 6, GSS2, male
circuit: gss2_pos.audit.yaml
sae: $DATA/sae

audit: features
title: Figure 6, GSS1, male
circuit: gss1_pos.audit.yaml
sae: $DATA/sae

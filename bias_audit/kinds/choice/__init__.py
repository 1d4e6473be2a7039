"""Whether stereotypes sway the answers to multiple-choice questions, as in BBQ and Winogender."""

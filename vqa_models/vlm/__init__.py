"""A pretrained vision-language model whose answers are checked against facts and sentences."""

"""ArticleNet: learns which retrieved Wikipedia sentences and words hold the answer."""

"""Re-ranking: rules, ignored impressions, groups, diversity and exploration."""

"""Online metrics: how often each version's and row's impressions lead to a watch."""

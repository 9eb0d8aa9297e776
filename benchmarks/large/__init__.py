"""Large mixed models beside lme4, and models whose geometry is hard."""

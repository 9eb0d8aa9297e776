library(testthat)

test_check("unfunnel")

# Writes the simulated tables and R's results for them: Rscript make.R, in this folder.
# Needs survey and jsonlite.
suppressMessages(library(survey))
set.seed(1)
units <- c(2, 3, 2, 4, 2, 3, 5, 2, 3, 4)
d <- data.frame(stratum = rep(seq_along(units), units), psu = sequence(units))
d$shared <- rnorm(nrow(d), 0, 0.5)
d$between <- round(rnorm(nrow(d)), 2)
d <- d[rep(seq_len(nrow(d)), sample(6:30, nrow(d), TRUE)), ]
n <- nrow(d)
d$x <- round(rnorm(n), 2)
d$kind <- sample(c("a", "b", "c"), n, TRUE)
latent <- 0.7 * d$x + 0.4 * (d$kind == "b") + d$shared + rlogis(n)
d$y <- as.integer(latent > 0.3)
d$grade <- findInterval(latent, c(-1, 0.3, 1.5))
d$w <- round(exp(rnorm(n, 10, 0.6)))
d$size <- units[d$stratum] * (1 + d$stratum %% 4)
d$age <- ifelse(d$stratum == 4 & d$psu == 2 | d$stratum == 8, 10, sample(5:80, n, TRUE))
d$gappy <- ifelse(d$stratum == 2 & d$psu == 1 | runif(n) < 0.1, NA, d$x)
d$lone <- ifelse(d$stratum == 2 & d$psu == 3, 11, d$stratum)
d$shared <- NULL

design <- function(...) svydesign(weights = ~w, data = d, nest = TRUE, ...)
whole <- design(~psu, strata = ~stratum)
jackknife <- as.svrepdesign(whole, "JKn")
write.csv(d, "survey.csv", row.names = FALSE)

result <- function(design, formula = y ~ x + kind, link = "logit") {
  fit <- do.call(svyglm, list(formula, design, family = quasibinomial(link),
                              control = glm.control(1e-14, 100)))
  list(coef = coef(fit), se = SE(fit), df = fit$df.residual, upper = confint(fit)[, 2],
       p = drop(regTermTest(fit, ~kind)$p))
}
lonely <- function(how) {
  old <- options(survey.lonely.psu = how)
  on.exit(options(old))
  result(design(~psu, strata = ~lone))
}
ordinal <- svyolr(factor(grade) ~ x + kind, whole, control = list(reltol = 1e-15))
surveys <- list(
  whole = result(whole), probit = result(whole, link = "probit"),
  rows = result(design(~1, strata = ~stratum)),
  fpc = result(design(~psu, strata = ~stratum, fpc = ~size)),
  domain = result(subset(whole, age >= 20)), gaps = result(whole, y ~ gappy + kind),
  certainty = lonely("certainty"), adjust = lonely("adjust"),
  replicates = result(jackknife), mse = result(as.svrepdesign(whole, "JKn", mse = TRUE)),
  ordinal = list(coef = coef(ordinal), se = SE(ordinal), df = ordinal$df.residual)
)

jsonlite::write_json(surveys, "expected.json",
                     auto_unbox = TRUE, digits = 10)

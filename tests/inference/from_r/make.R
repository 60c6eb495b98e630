# Writes the tables and expected.json beside it: `Rscript make.R`, with sandwich, brglm2 and jsonlite.
# infert is from R's datasets (Trichopoulos and others, 1976), and alligators from brglm2 (Agresti,
# 2002). survey is simulated here.
library(sandwich)
library(brglm2)

set.seed(1)
n <- 400
survey <- data.frame(
  year = sample(2001:2020, n, TRUE),
  income = round(rlnorm(n, 10.5, 0.6)),
  stamp = 1.7e9 + sample(86400, n),
  site = sprintf("s%02d", sample(rep(1:8, n / 8))),
  family = sample(60, n, TRUE),
  weight = sample(c(50, 120, 900), n, TRUE)
)
survey$y <- rbinom(n, 1, with(survey, plogis(0.01 * (year - 2012)^2 + income / 5e4 - 1.5)))
survey$rare <- as.numeric(seq_len(n) %% 50 == 0)
write.csv(survey, "survey.csv", row.names = FALSE, quote = FALSE)
write.csv(infert[c("case", "age", "parity", "induced", "spontaneous", "stratum")], "infert.csv",
          row.names = FALSE, quote = FALSE)
write.csv(alligators, "alligators.csv", row.names = FALSE, quote = FALSE)

logit <- function(formula, data, ...) {
  arguments <- list(formula, quasibinomial(), data, ...)
  if (!"weights" %in% ...names()) arguments[[2]] <- binomial()
  # A second run evaluates the information at the final estimate.
  do.call(glm, c(arguments, list(start = coef(do.call(glm, c(arguments, epsilon = 1e-12))))))
}
errors <- function(v) unname(sqrt(diag(v)))
results <- function(m, v = vcov(m)) list(coef = unname(coef(m)), se = errors(v))
firth <- function(formula, data) {
  results(glm(formula, binomial, data, method = brglmFit, type = "AS_mean", epsilon = 1e-9))
}
multinomial <- function(m) list(coef = as.vector(t(coef(m))), se = errors(vcov(m)))

raw <- logit(y ~ year + I(year^2) + income + I(income^2) + stamp + site, survey)
weighted <- logit(y ~ income + site, survey, weights = survey$weight / mean(survey$weight))
matched <- logit(case ~ age + parity + induced * spontaneous, infert)
gators <- read.csv("alligators.csv", stringsAsFactors = TRUE)
gators$size <- factor(gators$size, sort(levels(gators$size), method = "radix"))

expected <- list(
  raw = c(results(raw), list(lr = drop1(raw, test = "LRT")$LRT[-1])),
  weighted = results(weighted, vcovHC(weighted, "HC0")),
  weighted_hc3 = results(weighted, vcovHC(weighted, "HC3")),
  weighted_cluster = results(weighted, vcovCL(weighted, survey$family, type = "HC0")),
  hc2 = results(matched, vcovHC(matched, "HC2")),
  cluster = results(matched, vcovCL(matched, infert$stratum)),
  no_intercept = results(logit(case ~ 0 + age + spontaneous, infert)),
  rare = firth(rare ~ income + site, survey),
  iris = multinomial(brmultinom(Species ~ ., iris, type = "AS_mean", epsilon = 1e-10, maxit = 2000)),
  alligators = multinomial(brmultinom(foodchoice ~ size * lake, weights = freq, data = gators,
                                      type = "AS_mean", epsilon = 1e-10, maxit = 2000))
)
jsonlite::write_json(expected, "expected.json", digits = NA, pretty = TRUE)

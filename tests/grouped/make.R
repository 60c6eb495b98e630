# Writes expected.json beside it: `Rscript make.R`, with survival, fixest, sandwich and jsonlite.
# The tables, and their credits, are in ../reference.
library(survival)
library(fixest)
library(sandwich)

table_of <- function(name) read.csv(sprintf("../reference/data/%s.csv", name))
births <- table_of("birthwt")
row <- seq_len(nrow(births))
births <- transform(births, site = row %% 27, week = row %% 5, shift = row %% 4, known = lwt / 200)
births$weight <- 1 + births$site %% 3
births$region <- births$site %/% 3
errors <- function(v) unname(sqrt(diag(v)))
tight <- coxph.control(eps = 1e-12, toler.chol = 1e-13, iter.max = 100)

conditional <- function(fit) {
  list(coef = unname(coef(fit)), se = errors(vcov(fit)), loglik = fit$loglik[2], null = fit$loglik[1])
}
expected <- list(
  sites = conditional(clogit(low ~ age + lwt + smoke + strata(site), births, control = tight)),
  ages = conditional(
    clogit(low ~ lwt + smoke + offset(ptl) + strata(age), births, control = tight)
  )
)

# With one case in a set, Breslow's likelihood is the exact one, and has robust errors.
case <- births$low == 1
births$set <- ave(row, case, FUN = seq_along) %% sum(case)
births$set_weight <- 1 + births$set %% 4
matched <- clogit(low ~ age + lwt + smoke + strata(set), births, weights = set_weight,
  cluster = set %/% 3, method = "approximate", control = tight)
expected$matched <- conditional(matched)

# A second run evaluates the information at the final estimate.
exact_glm <- function(...) {
  arguments <- list(..., epsilon = 1e-15, maxit = 500)
  do.call(glm, c(arguments, list(start = coef(do.call(glm, arguments)))))
}
slopes <- c("age", "lwt", "smoke")
for (link in c("logit", "probit", "cloglog")) {
  fit <- exact_glm(low ~ age + lwt + smoke + factor(site) + factor(week) + factor(shift),
    binomial(link), births, weights = births$weight, offset = births$known)
  absorbed <- feglm(low ~ age + lwt + smoke | site + week + shift, births, binomial(link),
    weights = ~weight, offset = ~known, glm.tol = 1e-12, glm.iter = 500, fixef.tol = 1e-11)
  of_slopes <- function(v) errors(v[slopes, slopes])
  expected[[link]] <- list(
    coef = unname(coef(fit)[slopes]), loglik = -deviance(fit) / 2, rank = fit$rank,
    null = -fit$null.deviance / 2, scores = unname(fit$linear.predictors[1:10]),
    model = of_slopes(vcov(fit)), HC0 = of_slopes(vcovHC(fit, "HC0")),
    HC1 = of_slopes(vcovHC(fit, "HC1")),
    cluster = of_slopes(vcovCL(fit, births$region, type = "HC0")),
    fixest_coef = unname(coef(absorbed)),
    fixest_cluster = errors(vcov(absorbed, cluster = ~region, ssc = ssc(K.adj = FALSE)))
  )
}

esoph <- table_of("esoph")
fit <- exact_glm(cbind(ncases, ncontrols) ~ factor(tobgp) + factor(agegp) + factor(alcgp), binomial, esoph)
expected$trials <- list(coef = unname(coef(fit)[2:4]), se = errors(vcov(fit))[2:4])
jsonlite::write_json(expected, "expected.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)

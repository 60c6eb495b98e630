# Writes expected.json beside it: `Rscript make.R`, with ordinal, sandwich, brglm2 and jsonlite.
# The tables, and their credits, are in ../reference.
library(ordinal)
library(sandwich)
library(brglm2)

table_of <- function(name) read.csv(sprintf("../reference/data/%s.csv", name))
births <- table_of("birthwt")
births$visits <- ordered(pmin(births$ftv, 3))
births$site <- seq_len(nrow(births)) %% 27
births$weight <- 1 + seq_len(nrow(births)) %% 5
births$known <- births$lwt / 200
housing <- table_of("housing")
housing$Sat <- ordered(housing$Sat, c("Low", "Medium", "High"))
errors <- function(v) unname(sqrt(diag(v)))

# A second run evaluates the information at the final estimate.
exact_glm <- function(...) {
  arguments <- list(..., epsilon = 1e-15, maxit = 500)
  do.call(glm, c(arguments, list(start = coef(do.call(glm, arguments)))))
}
binary <- function(link) {
  family <- binomial(link)
  m <- exact_glm(low ~ age + lwt + race + smoke + ht, family, births)
  trials <- exact_glm(cbind(ncases, ncontrols) ~ agegp + alcgp, family, table_of("esoph"))
  offset <- exact_glm(low ~ age + smoke + offset(known), family, births)
  jeffreys <- glm(HG ~ NV + PI + EH, family, table_of("endometrial"), method = brglmFit,
                  type = "MPL_Jeffreys", epsilon = 1e-12, maxit = 2000)
  summarise <- function(m) list(
    coef = unname(coef(m)), se = errors(vcov(m)), loglik = c(logLik(m)), aic = AIC(m),
    null_deviance = m$null.deviance
  )
  risk <- predict(m, births[1:3, ], se.fit = TRUE)
  list(
    plain = summarise(m), trials = summarise(trials), offset = summarise(offset),
    jeffreys = summarise(jeffreys)[c("coef", "se")],
    HC0 = errors(vcovHC(m, "HC0")), HC3 = errors(vcovHC(m, "HC3")),
    cluster = errors(vcovCL(m, births$site)), lr = drop1(m, test = "LRT")$LRT[-1],
    leverage = unname(hatvalues(m)[1:5]), cook = unname(cooks.distance(m)[1:5]),
    risks = unname(sapply(c(0, -1, 1), function(side) {
      family$linkinv(risk$fit + side * qnorm(0.975) * risk$se.fit)
    }))
  )
}

# Slopes first, then thresholds.
ordinal <- function(link) {
  fit <- function(formula, data, ...) {
    do.call(clm, list(formula, data = data, link = link, gradTol = 1e-11, ...))
  }
  order_of <- function(m) c(length(m$alpha) + seq_along(m$beta), seq_along(m$alpha))
  summarise <- function(m) list(
    coef = unname(coef(m)[order_of(m)]), se = errors(vcov(m))[order_of(m)],
    loglik = c(logLik(m)), aic = AIC(m)
  )
  m <- fit(visits ~ age + lwt + race + smoke, births)
  counted <- fit(Sat ~ Infl + Type + Cont, housing, weights = housing$Freq)
  risks <- predict(m, births[1:3, c("age", "lwt", "race", "smoke")], interval = TRUE)
  list(
    plain = summarise(m), counts = summarise(counted),
    offset = summarise(fit(visits ~ age + smoke + offset(known), births)),
    continuous = summarise(fit(ordered(bwt) ~ age + lwt + race + smoke, births)),
    HC0 = errors(sandwich(m))[order_of(m)],
    cluster = errors(vcovCL(m, births$site, type = "HC0"))[order_of(m)],
    lr = drop1(m, test = "Chisq")$LRT[-1],
    nominal = nominal_test(counted)$LRT[-1],
    risks = lapply(risks[c("fit", "lwr", "upr")], unname)
  )
}

links <- c(logit = "logit", probit = "probit", cloglog = "cloglog")
expected <- list(binary = lapply(links[-1], binary), ordinal = lapply(links, ordinal))
jsonlite::write_json(expected, "expected.json", digits = NA)

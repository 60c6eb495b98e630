# Writes the tables and expected.json in this folder: Rscript make.R
#
# cbpp.csv is from lme4::cbpp (GPL >= 2): Lesnoff, Laval, Bonnet and others (2004).
# wine.csv is from ordinal::wine (GPL >= 2): Randall (1989).
# pupils.csv is simulated here.
suppressMessages({library(lme4); library(glmmTMB); library(ordinal); library(jsonlite)})

set.seed(4)
n <- 720
class <- rep(1:60, each = 12); school <- (class - 1) %/% 4 + 1
rater <- sample(14, n, TRUE); form <- sample(8, n, TRUE)
x <- round(rnorm(n), 2); z <- rbinom(n, 1, 0.4); exposure <- round(runif(n, -0.5, 0.5), 2)
level <- rnorm(60)
score <- -0.4 + 0.7 * x - 0.5 * z + exposure + level[class] + (0.4 * level + rnorm(60, 0, 0.8))[class] * x +
  rnorm(15, 0, 0.8)[school] + rnorm(14, 0, 0.7)[rater] + rnorm(14, 0, 0.9)[rater] * z + rnorm(8, 0, 0.6)[form]
latent <- score + rlogis(n)
pupils <- data.frame(y = as.integer(latent > 0), grade = findInterval(latent, c(-2, 0, 1.5)),
                     x, z, exposure, class, school, rater, form, pair = (1:n + 1) %/% 2)
herds <- with(cbpp, data.frame(y = incidence / size, size, herd = as.integer(herd), row = seq_along(herd),
                               p2 = +(period == 2), p3 = +(period == 3), p4 = +(period == 4)))
wines <- with(wine, data.frame(y = as.integer(rating) - 1, warm = +(temp == "warm"),
                               contact = +(contact == "yes"), judge = as.integer(judge)))
write.csv(pupils, "pupils.csv", row.names = FALSE, quote = FALSE)
write.csv(herds, "cbpp.csv", row.names = FALSE, quote = FALSE)
write.csv(wines, "wine.csv", row.names = FALSE, quote = FALSE)

laplace <- function(formula, data = pupils, link = "logit") {
  data$w <- if (is.null(data$size)) 1 else data$size
  fit <- glmmTMB(formula, data, binomial(link), weights = w)
  list(coef = unname(fixef(fit)$cond), se = unname(sqrt(diag(vcov(fit)$cond))),
       sd = I(unname(unlist(lapply(VarCorr(fit)$cond, attr, "stddev")))),
       correlation = attr(VarCorr(fit)$cond[[1]], "correlation")[, 1],
       loglik = c(logLik(fit)) - sum(lchoose(data$w, round(data$w * data$y))),
       modes = ranef(fit)$cond[[1]][1:5, 1])
}
quadrature <- function(formula, data, points) {
  data$w <- if (is.null(data$size)) 1 else data$size
  fit <- glmer(formula, data, binomial, weights = w, nAGQ = points,
               control = glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-9)))
  effects <- as.data.frame(ranef(fit))
  # With more than one point, glmer measures its log-likelihood from the saturated model's.
  saturated <- with(data, sum(w * (ifelse(y > 0, y * log(y), 0) + ifelse(y < 1, (1 - y) * log(1 - y), 0))))
  list(coef = unname(fixef(fit)), se = unname(sqrt(diag(as.matrix(vcov(fit))))),
       sd = I(unname(getME(fit, "theta"))), loglik = c(logLik(fit)) + saturated,
       modes = effects$condval[1:5], mode_errors = effects$condsd[1:5])
}
cumulative <- function(formula, data, points = 1, link = "logit") {
  fit <- clmm(formula, data, nAGQ = points, link = link, control = clmm.control(gradTol = 1e-8))
  names <- c(names(fit$beta), names(fit$alpha))
  list(coef = unname(coef(fit)[names]), se = unname(sqrt(diag(vcov(fit)))[names]),
       sd = I(unname(unlist(fit$ST))), loglik = c(logLik(fit)))
}

expected <- list(
  intercept = laplace(y ~ x + z + (1 | class)),
  slopes = laplace(y ~ x + z + (1 + x | class)),
  uncorrelated = laplace(y ~ x + z + diag(1 + x | class)),
  two_terms = laplace(y ~ x + z + (1 | class) + (0 + x | class)),
  nested = laplace(y ~ x + z + (1 | class) + (1 | school)),
  crossed = laplace(y ~ x + z + (1 | class) + (1 | rater) + (1 | form)),
  everything = laplace(y ~ x + z + offset(exposure) + (1 + x | class) + (1 | school) + (1 + z | rater) + (1 | form)),
  probit = laplace(y ~ x + z + (1 + x | class) + (1 | rater), link = "probit"),
  cloglog = laplace(y ~ x + z + offset(exposure) + (1 | class) + (1 | rater), link = "cloglog"),
  overdispersed = laplace(y ~ p2 + p3 + p4 + (1 | herd) + (1 | row), herds),
  trials = quadrature(y ~ p2 + p3 + p4 + (1 | herd), herds, 25),
  pairs = quadrature(y ~ x + z + (1 | pair), pupils, 60),
  three_points = quadrature(y ~ x + z + (1 | pair), pupils, 3),
  ordinal = cumulative(factor(y) ~ warm + contact + (1 | judge), transform(wines, judge = factor(judge)), 25),
  ordinal_crossed = cumulative(factor(grade) ~ x + z + (1 | class) + (1 | rater),
                               transform(pupils, class = factor(class), rater = factor(rater)), link = "probit")
)
writeLines(c("{", paste0('"', names(expected), '": ', sapply(expected, toJSON, digits = 8, auto_unbox = TRUE),
                         c(rep(",", length(expected) - 1), "")), "}"), "expected.json")

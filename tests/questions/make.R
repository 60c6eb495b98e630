# Writes from_r.json. Run from this folder: Rscript make.R
suppressMessages({library(emmeans); library(rms); library(marginaleffects); library(jsonlite)})
read <- function(name) read.csv(file.path("../reference/data", paste0(name, ".csv")), stringsAsFactors = TRUE)
births <- read("birthwt")
exact <- glm.control(epsilon = 1e-14, maxit = 100)
logistic <- function(formula, link = "logit") glm(formula, binomial(link), births, control = exact)
out <- list(versions = sapply(c("emmeans", "rms", "marginaleffects"), function(p) format(packageVersion(p)), simplify = FALSE))

against_first <- function(grid) {
  found <- summary(emmeans::contrast(grid, "trt.vs.ctrl", adjust = "none"), infer = TRUE)
  list(estimate = found$estimate, se = found$SE, p = found$p.value)
}
crossed <- low ~ smoke * race + age + lwt
for (link in c("logit", "probit", "cloglog"))
  out$strata[[link]] <- against_first(emmeans(logistic(crossed, link), ~ smoke | race))
fit <- logistic(crossed)
out$robust <- against_first(emmeans(fit, ~ race | smoke, vcov. = sandwich::vcovHC(fit, "HC3")))

curved <- lrm(low ~ rcs(lwt, c(95, 115, 135, 190)) * smoke + pol(age, 2) + race, births, eps = 1e-12)
found <- rms::contrast(curved, list(lwt = c(100, 150, 200), smoke = 1, age = 23, race = "white"),
                       list(lwt = 120, smoke = 1, age = 23, race = "white"))
out$spline <- list(estimate = unname(found$Contrast), se = unname(found$SE), p = unname(found$Pvalue))
tests <- unclass(anova(curved))
out$anova <- list(row = rownames(tests), statistic = unname(tests[, 1]), df = unname(tests[, 2]))
joint <- hypotheses(fit, joint = c("age", "lwt"), hypothesis = c(0, -0.01), joint_test = "chisq")
out$joint <- list(statistic = joint$statistic, p = joint$p.value)

standardised <- function(fit, variables, by = NULL, ...) {
  both <- function(x) list(estimate = x$estimate, se = x$std.error)
  grouped <- if (is.null(by)) TRUE else by
  list(risk = both(avg_predictions(fit, variables = variables, by = c(by, names(variables)), ...)),
       difference = both(avg_comparisons(fit, variables = variables, by = grouped, ...)),
       log_ratio = both(avg_comparisons(fit, variables = variables, by = grouped, comparison = "lnratioavg", ...)))
}
options(marginaleffects_numDeriv = list(method = "Richardson"), marginaleffects_safe = FALSE)
smoking <- list(smoke = c(0, 1))
out$risks$overall <- standardised(fit, smoking, type = "response")
out$risks$by_race <- standardised(fit, smoking, "race", type = "response")
out$risks$older <- standardised(fit, smoking, newdata = births[births$age > 25, ], type = "response")
out$risks$probit <- standardised(logistic(crossed, "probit"), smoking, type = "response")
out$risks$squared <- standardised(logistic(low ~ smoke * lwt + I(lwt^2)), list(lwt = c(110, 150)), type = "response")

housing <- read("housing")
housing <- housing[rep(seq_len(nrow(housing)), housing$Freq), ]
housing$Sat <- factor(housing$Sat, c("Low", "Medium", "High"))
ordinal <- MASS::polr(Sat ~ Infl + Type + Cont, housing, Hess = TRUE, control = list(reltol = 1e-15))
out$risks$ordinal <- standardised(ordinal, list(Cont = c("High", "Low")))
nominal <- nnet::multinom(Sat ~ Infl + Type + Cont, housing, Hess = TRUE, reltol = 1e-15, trace = FALSE)
out$risks$multinomial <- standardised(nominal, list(Cont = c("High", "Low")))
write_json(out, "from_r.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)

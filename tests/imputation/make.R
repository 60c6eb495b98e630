# Writes the imputed tables and mice's pooled results. Run it in this folder.
library(mice)
pima <- read.csv("../reference/data/pima.csv")[1:150, c("diabetes", "age", "mass", "insulin", "triceps")]
pima$diabetes <- as.integer(factor(pima$diabetes)) - 1
imputed <- mice(pima, m = 5, seed = 1, printFlag = FALSE)
write.csv(complete(imputed, "long")[, c(".imp", names(pima))], "tables.csv", row.names = FALSE)

exact <- glm.control(epsilon = 1e-14, maxit = 50)
large <- with(imputed, glm(diabetes ~ age + mass + insulin + triceps, binomial, control = exact))
small <- with(imputed, glm(diabetes ~ age + mass, binomial, control = exact))
pooled <- pool(large)
table <- summary(pooled, conf.int = TRUE)
risks <- summary(pool(lapply(1:5, function(i) {
  rows <- complete(imputed, i)
  fit <- glm(diabetes ~ age + mass + insulin + triceps, binomial, rows, control = exact)
  marginaleffects::avg_slopes(fit, newdata = rows)
}), dfcom = 145))
jsonlite::write_json(
  list(
    mice = as.character(packageVersion("mice")),
    estimate = table$estimate, se = table$std.error, p = table$p.value,
    lower = table$`2.5 %`, upper = table$`97.5 %`, df = pooled$pooled$df, fmi = pooled$pooled$fmi,
    d1 = as.list(setNames(c(D1(large, small)$result), c("f", "df1", "df2", "p", "riv"))),
    effects = risks[, c("term", "estimate", "std.error", "df")]
  ),
  "expected.json", digits = 12, auto_unbox = TRUE, pretty = TRUE
)

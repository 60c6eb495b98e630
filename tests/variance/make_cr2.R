# Writes clubSandwich's results for survey.csv: Rscript make_cr2.R, in this folder.
suppressMessages(library(clubSandwich))
d <- read.csv("survey.csv")
fit <- glm(y ~ x + between + kind, binomial, d, control = glm.control(1e-14, 100))
cr2 <- vcovCR(fit, paste(d$stratum, d$psu), "CR2")
tests <- coef_test(fit, cr2)
joint <- Wald_test(fit, constrain_zero(4:5), cr2, test = "HTZ")
write.csv(data.frame(se = tests$SE, df = tests$df_Satt, g_df = joint$df_denom, g_p = joint$p_val),
          "cr2.csv", row.names = FALSE)

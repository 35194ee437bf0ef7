# What R's survival package gives on mgus2 and flchain, as benchmarks/survival_data.py records it.
#     Rscript benchmarks/survival_reference.R      (Debian: r-cran-survival)
library(survival)
library(splines)

tables <- list(
  mgus2 = transform(subset(mgus2, !is.na(hgb)), stop = futime / 12, event = death),
  flchain = transform(subset(flchain, futime > 0), stop = futime / 365.25, event = death, lam = lambda)
)
terms <- list(mgus2 = "ns(age, 3) + hgb", flchain = "ns(age, 3) + log(kappa) + log(lam)")
times <- c(5, 10)
show <- function(name, values) cat(sprintf("  %s: %s\n", name, paste(signif(values, 5), collapse = ", ")))
model <- function(name, more) as.formula(paste("Surv(stop, event) ~", terms[[name]], "+", more))
set_sex <- function(rows, level) transform(rows, sex = factor(level, c("F", "M")))

for (name in names(tables)) {
  rows <- tables[[name]]
  cat(name, "Weibull, by survreg\n")
  fit <- survreg(model(name, "sex"), rows)
  slopes <- -coef(fit)[-1] / fit$scale
  jacobian <- cbind(0, -diag(length(slopes)) / fit$scale, -slopes)
  show("estimates", slopes)
  show("errors", sqrt(diag(jacobian %*% vcov(fit) %*% t(jacobian))))
  for (level in c("F", "M")) {
    scale <- exp(predict(fit, set_sex(rows, level), type = "lp"))
    curve <- Vectorize(function(t) mean(pweibull(t, 1 / fit$scale, scale, lower.tail = FALSE)))
    show(paste("survival", level), curve(times))
    show(paste("restricted mean", level), sapply(times, function(t) integrate(curve, 0, t)$value))
  }

  cat(name, "stratified, by coxph\n")
  fit <- coxph(model(name, "strata(sex)"), rows)
  show("estimates", coef(fit))
  show("errors", sqrt(diag(vcov(fit))))
  base <- basehaz(fit, centered = FALSE)
  risk <- exp(drop(model.matrix(fit) %*% coef(fit)))
  for (level in c("F", "M")) {
    own <- base[base$strata == level, ]
    steps <- c(1, sapply(own$hazard, function(h) mean(exp(-h * risk))))
    show(paste("survival", level), steps[findInterval(times, own$time) + 1])
    show(paste("restricted mean", level), sapply(times, function(t) sum(steps * diff(pmin(c(0, own$time, Inf), t)))))
  }
  show("cox.zph", cox.zph(fit)$table[, "chisq"])
}

cat("pbcseq, by cox.zph\n")
following <- ave(pbcseq$day, pbcseq$id, FUN = function(day) c(day[-1], NA))
rows <- transform(pbcseq, stop = ifelse(is.na(following), futime, following), event = is.na(following) & status == 2)
show("cox.zph", cox.zph(coxph(Surv(day, stop, event) ~ age + log(bili) + albumin, rows))$table[, "chisq"])

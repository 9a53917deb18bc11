#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ctime>

#include "report/charts/svg.hpp"
#include "report/record_cells.hpp"

namespace scalebench::report {
namespace {

// Keeps the layout finite whatever a file holds.
double within_reason(double value) { return std::fmin(std::fmax(value, 1e-15), 1e18); }

std::string tick_text(double value) {
  if (value >= 1e12) return fmt::format("{:.0e}", value);
  if (value >= 1e6) return fmt::format("{:.4g}M", value / 1e6);
  return value >= 1000 ? grouped(value) : fmt::format("{:.4g}", value);
}

}  // namespace

Ruler::Ruler(Scale scale, double least, double most, double from_pixel, double to_pixel)
    : logarithmic_(is_logarithmic(scale)), from_pixel_(from_pixel), to_pixel_(to_pixel) {
  most = within_reason(most);
  least = std::min(within_reason(least), most);
  if (scale == Scale::close) {
    lay_out_close(least, most);
  } else if (scale == Scale::dates) {
    lay_out_dates(least, most);
  } else if (!logarithmic_) {
    lay_out_linear(most, scale == Scale::percent);
  } else if (scale == Scale::decades) {
    lay_out_decades(least, most);
  } else {
    lay_out_doublings(least, most, scale == Scale::bytes);
  }
}

double Ruler::pixel(double value) const {
  value = std::fmin(std::fmax(value, least_), most_);
  const double share = logarithmic_ ? std::log(value / least_) / std::log(most_ / least_)
                                    : (value - least_) / (most_ - least_);
  return from_pixel_ + share * (to_pixel_ - from_pixel_);
}

double Ruler::round_step(double range) const {
  const double most_steps = std::clamp(std::abs(to_pixel_ - from_pixel_) / 50, 2.0, 5.5);
  const double decade = std::pow(10, std::floor(std::log10(range / most_steps)));
  double step = decade;
  for (const double factor : {2, 5, 10}) {
    if (range / step > most_steps) step = decade * factor;
  }
  return step;
}

// It spans a tenth of the values at least, so that mere noise looks small.
void Ruler::lay_out_close(double least, double most) {
  const double padding = std::fmax(0.08 * (most - least), (0.1 * most - (most - least)) / 2);
  least_ = std::fmax(least - padding, 0);
  most_ = most + padding;
  const double step = round_step(0.8 * (most_ - least_));
  for (auto i = static_cast<int>(std::ceil(least_ / step)); i * step <= most_; ++i) {
    ticks_.push_back({i * step, tick_text(i * step)});
  }
}

// Ticks fall on whole hours, days or months.
void Ruler::lay_out_dates(double least, double most) {
  constexpr double kHour = 3600;
  constexpr double kDay = 24 * kHour;
  constexpr double kMonth = 30.5 * kDay;
  constexpr double kMostTicks = 4.5;
  const double padding = std::fmax(0.03 * (most - least), kHour / 60);
  least_ = least - padding;
  most_ = most + padding;
  const double wanted = (most_ - least_) / kMostTicks;
  const auto date_of = [](double time) { return fmt::gmtime(static_cast<std::time_t>(time)); };
  for (const double step : {kHour / 60, kHour / 6, kHour, 3 * kHour, 6 * kHour, 12 * kHour, kDay,
                            2 * kDay, 7 * kDay, 14 * kDay}) {
    if (step < wanted) continue;
    for (auto i = static_cast<long>(std::ceil(least_ / step)); i * step <= most_; ++i) {
      const bool midnight = std::fmod(i * step, kDay) == 0;
      ticks_.push_back({i * step, fmt::format(fmt::runtime(midnight ? "{:%d %b}" : "{:%H:%M}"),
                                              date_of(i * step))});
    }
    return;
  }
  int months = static_cast<int>(std::ceil(wanted / kMonth));
  if (months > 4) months = months <= 6 ? 6 : 12 * ((months + 11) / 12);
  for (int month = 0;; month += months) {
    std::tm first{.tm_mday = 1, .tm_mon = month, .tm_year = date_of(least_).tm_year};
    const auto time = static_cast<double>(timegm(&first));
    if (time > most_) return;
    if (time >= least_) ticks_.push_back({time, fmt::format("{:%b %Y}", first)});
  }
}

void Ruler::lay_out_linear(double most, bool percent) {
  const double step = round_step(most);
  most_ = most * 1.02;
  for (int i = 0; i * step <= most_; ++i) {
    ticks_.push_back({i * step, percent ? tick_text(100 * i * step) + "%" : tick_text(i * step)});
  }
}

void Ruler::lay_out_decades(double least, double most) {
  least_ = least / 1.25;
  most_ = std::max(most * 1.25, least_ * 3);
  const int first = static_cast<int>(std::floor(std::log10(least_)));
  const double decades = std::log10(most_ / least_);
  const int stride = 1 + static_cast<int>(decades / 7);
  std::vector<double> factors{1};
  if (decades < 2.7) factors = {1, 2, 5};
  if (decades < 1.2) factors = {1, 1.5, 2, 3, 5, 7};
  for (int power = first; std::pow(10, power) <= most_; power += stride) {
    for (const double factor : factors) {
      const double value = factor * std::pow(10, power);
      if (value >= least_ && value <= most_) ticks_.push_back({value, tick_text(value)});
    }
  }
}

void Ruler::lay_out_doublings(double least, double most, bool bytes) {
  const int first = static_cast<int>(std::floor(std::log2(least)));
  const int last = std::max(first + 1, static_cast<int>(std::ceil(std::log2(most))));
  const double padding = std::exp2((last - first) * 0.03);
  least_ = std::exp2(first) / padding;
  most_ = std::exp2(last) * padding;
  const int stride = 1 + (last - first) / (bytes ? 5 : 8);
  for (int power = first; power <= last; power += stride) {
    const double value = std::exp2(power);
    ticks_.push_back({value, bytes ? size_text(value) : tick_text(value)});
  }
  if (!bytes && first == 0 && last == 2) ticks_.push_back({3, "3"});
}

}  // namespace scalebench::report

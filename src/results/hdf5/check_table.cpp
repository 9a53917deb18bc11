#include "results/hdf5/check_table.hpp"

#include <fmt/format.h>

#include <stdexcept>
#include <unordered_map>

#include "results/fields.hpp"
#include "results/scalar.hpp"

namespace scalebench::results {
namespace {

template <typename Text>
struct CodedColumn {
  std::vector<double> numbers;
  std::vector<Text> texts;
};

[[noreturn]] void refuse_check_column(std::string_view name) {
  throw std::runtime_error(fmt::format("'checks/{}' does not fit its table", name));
}

}  // namespace

void write_checks(const hdf5::Writer& group, const std::vector<CheckRecord>& rows) {
  std::vector<CodedColumn<std::string_view>> columns;
  const CheckRecord blank;
  fields(blank, [&](const char*, const auto&) { columns.emplace_back(); });
  std::vector<std::unordered_map<std::string_view, std::size_t>> places(columns.size());
  for (const CheckRecord& row : rows) {
    std::size_t index = 0;
    fields(row, [&]<typename T>(const char*, const T& member) {
      auto& [numbers, texts] = columns[index];
      if constexpr (Textual<T>) {
        const auto [found, is_new] = places[index].try_emplace(to_text(member), texts.size());
        if (is_new) texts.push_back(found->first);
        numbers.push_back(static_cast<double>(found->second));
      } else {
        numbers.push_back(member);
      }
      ++index;
    });
  }
  const hdf5::Writer texts = group.group("texts");
  auto column = columns.begin();
  fields(blank, [&]<typename T>(const char* name, const T&) {
    group.array(name, column->numbers, Textual<T> ? hdf5::Storage::whole : hdf5::Storage::real);
    if (Textual<T>) texts.array(name, column->texts);
    ++column;
  });
}

std::vector<CheckRecord> read_checks(const hdf5::Reader& group) {
  const auto texts = group.group("texts");
  if (!texts) refuse_check_column("texts");
  std::vector<CodedColumn<std::string>> columns;
  const CheckRecord blank;
  fields(blank, [&]<typename T>(const char* name, const T&) {
    auto numbers = group.numbers(name);
    if (!numbers) refuse_check_column(name);
    auto& column = columns.emplace_back();
    column.numbers = std::move(numbers->values);
    if (column.numbers.size() != columns.front().numbers.size()) refuse_check_column(name);
    if (Textual<T>) column.texts = texts->texts(name).value_or(std::vector<std::string>{});
  });

  group.spend(columns.front().numbers.size(), sizeof(CheckRecord));
  std::vector<CheckRecord> rows(columns.front().numbers.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    auto next = columns.begin();
    fields(rows[i], [&]<typename T>(const char* name, T& member) {
      const auto& column = *next++;
      if constexpr (Textual<T>) {
        int place = 0;
        if (!from_number(column.numbers[i], place) || place < 0 ||
            place >= std::ssize(column.texts)) {
          refuse_check_column(name);
        }
        group.spend(column.texts[place].size(), 1);
        if (!from_text(column.texts[place], member)) refuse_check_column(name);
      } else {
        member = column.numbers[i];
      }
    });
  }
  return rows;
}

}  // namespace scalebench::results

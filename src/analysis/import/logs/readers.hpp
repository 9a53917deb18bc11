#pragma once

#include <string_view>

#include "analysis/import/rows.hpp"

// Readers of other programs' logs. A log may hold several runs. A run that gives no point leaves a
// notice that says why.
namespace scalebench::analysis {

void read_tf_cnn_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_horovod_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_mxnet_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_llm_c_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_torchtitan_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_nccl_tests_log(std::string_view text, const ImportOptions& options, Imported& imported);
void read_nccl_tests_json(std::string_view text, const ImportOptions& options, Imported& imported);

}  // namespace scalebench::analysis

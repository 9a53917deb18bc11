#pragma once

#include <string>
#include <vector>

#include "cluster/mailbox.hpp"

namespace scalebench::cluster {

// Messages of any size between ranks, of which some may be dead. No call waits for another rank.
class Post {
 public:
  virtual ~Post() = default;

  [[nodiscard]] virtual int rank() const = 0;

  // To another rank, which gets them in the order that they were sent.
  virtual void send(int rank, std::string bytes) = 0;

  // Whether that rank has received all that was sent to it.
  virtual bool delivered(int rank) = 0;

  // Messages move only while this is being called.
  virtual std::vector<Mailbox::Letter> receive() = 0;
};

// Of a process that is alone.
class NoPost final : public Post {
 public:
  [[nodiscard]] int rank() const override { return 0; }
  void send(int /*rank*/, std::string /*bytes*/) override {}
  bool delivered(int /*rank*/) override { return true; }
  std::vector<Mailbox::Letter> receive() override { return {}; }
};

}  // namespace scalebench::cluster

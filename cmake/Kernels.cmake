# scalebench_kernels, from kernels/. A generation's folder is built only for the architectures that
# have its instructions. SCALEBENCH_SM70, _SM80 and _SM90 say which of them the build holds.

file(GLOB_RECURSE common_kernels CONFIGURE_DEPENDS kernels/*.cu)
foreach(generation volta ampere hopper)
  set(${generation}_kernels ${common_kernels})
  list(FILTER ${generation}_kernels INCLUDE REGEX /kernels/[a-z]+/${generation}/)
  list(FILTER common_kernels EXCLUDE REGEX /kernels/[a-z]+/${generation}/)
endforeach()

add_library(kernel_settings INTERFACE)
target_include_directories(kernel_settings INTERFACE ${PROJECT_SOURCE_DIR})
target_link_libraries(kernel_settings INTERFACE CUDA::cudart)

file(GLOB_RECURSE host_sources CONFIGURE_DEPENDS kernels/*.cpp)
add_library(scalebench_kernels STATIC ${common_kernels} ${host_sources})
target_link_libraries(scalebench_kernels PUBLIC kernel_settings)

function(add_generation generation oldest architectures)
  if(NOT architectures)
    return()
  endif()
  add_library(${generation}_kernels OBJECT ${${generation}_kernels})
  set_target_properties(${generation}_kernels PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_link_libraries(${generation}_kernels PRIVATE kernel_settings)
  target_sources(scalebench_kernels PRIVATE $<TARGET_OBJECTS:${generation}_kernels>)
  target_compile_definitions(scalebench_kernels INTERFACE SCALEBENCH_SM${oldest})
endfunction()

set(architectures ${CMAKE_CUDA_ARCHITECTURES})
list(FILTER architectures EXCLUDE REGEX "^6[0-9]")
add_generation(volta 70 "${architectures}")
list(FILTER architectures EXCLUDE REGEX "^7[0-9]")
add_generation(ampere 80 "${architectures}")
if(architectures MATCHES "(^|;)90")
  add_generation(hopper 90 90)
  set_target_properties(hopper_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)
endif()

# Compiles each kernel with a CUDA 12 `nvcc` to the PTX of its oldest card, and lists the objects in
# `variable`. Linked ahead of scalebench_kernels, they make a newer GPU run the code that a
# GTX 1080 Ti, a Titan V or an A100 would.
function(scalebench_oldest_ptx variable nvcc)
  set(sources_61 ${common_kernels})
  set(sources_70 ${volta_kernels})
  set(sources_80 ${ampere_kernels})
  foreach(architecture 61 70 80)
    set(ptx compute_${architecture})
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${ptx})
    foreach(source IN LISTS sources_${architecture})
      cmake_path(GET source STEM stem)
      set(object ${PROJECT_BINARY_DIR}/${ptx}/${stem}.o)
      add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
        COMMAND ${nvcc} -ccbin ${CMAKE_CXX_COMPILER} -std=c++17 -O2 ${SCALEBENCH_NVCC_FLAGS}
                -gencode=arch=${ptx},code=${ptx} -I${PROJECT_SOURCE_DIR}
                -MD -MF ${object}.d -c ${source} -o ${object}
        COMMAND_EXPAND_LISTS VERBATIM)
      list(APPEND objects ${object})
    endforeach()
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
